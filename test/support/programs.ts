import { spawnSync } from 'node:child_process'
import { once } from 'node:events'
import { existsSync } from 'node:fs'
import { type AddressInfo, createServer } from 'node:net'
import { delimiter, join } from 'node:path'

export function findProgram(name: string, extraFolders: string[] = []): string | undefined {
  const folders = [...(process.env.PATH ?? '').split(delimiter), '/usr/sbin', ...extraFolders]
  return folders.map(folder => join(folder, name)).find(path => existsSync(path))
}

/** Installs a conda-forge package under `prefix`. Says whether it could. */
export function fetchPackage(name: string, prefix: string): boolean {
  return (
    spawnSync('micromamba', ['create', '-qy', '-p', prefix, '--override-channels', '-c', 'conda-forge', name])
      .status === 0
  )
}

export async function freePort(): Promise<number> {
  const server = createServer().listen(0, '127.0.0.1')
  await once(server, 'listening')
  const { port } = server.address() as AddressInfo
  await once(server.close(), 'close')
  return port
}

export const findChromium = () => findProgram('chromium') ?? findProgram('google-chrome')
