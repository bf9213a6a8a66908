const WORDS =
  'the ledger holds a sum before each request goes out, and then it books what was really billed for 42 of them.'.split(
    ' ',
  )

/** English of about four bytes a token, different for each `seed`. */
export function prose(bytes: number, seed = 1) {
  let text = ''
  for (let state = seed; text.length < bytes; ) {
    state = (state * 48_271) % 2_147_483_647
    text += `${WORDS[state % WORDS.length]} `
  }
  return text.slice(0, bytes)
}

/** Adds a 5 kB message and its answer, turn after turn, until `answer` gives none. */
export async function converse(answer: (messages: { role: string; content: string }[]) => Promise<string | undefined>) {
  const messages = []
  for (let turn = 1; turn < 100; turn++) {
    messages.push({ role: 'user', content: prose(5000, turn) })
    const content = await answer([...messages])
    if (content === undefined) return
    messages.push({ role: 'assistant', content })
  }
}
