/** To the cent, or to two figures where that says more. No limit arrives as null. */
export function dollars(usd: number | null, fewestPlaces = 2): string {
  if (usd === null) return 'none'
  const places = usd > 0 && usd < 1 ? Math.min(9, Math.max(4, 1 - Math.floor(Math.log10(usd)))) : 2
  return usd.toLocaleString('en-US', {
    style: 'currency',
    currency: 'USD',
    minimumFractionDigits: fewestPlaces,
    maximumFractionDigits: Math.max(places, fewestPlaces),
  })
}

export function count(value: number | null): string {
  return value?.toLocaleString('en-US') ?? ''
}

export function time(moment: string): string {
  return new Date(moment).toLocaleString(undefined, {
    month: 'short',
    day: 'numeric',
    hour: 'numeric',
    minute: '2-digit',
    timeZoneName: 'short',
  })
}

export function total(amounts: number[]): number {
  return amounts.reduce((a, b) => a + b, 0)
}
