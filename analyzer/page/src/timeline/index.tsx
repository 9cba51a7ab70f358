export function TimelinePage({ id }: { id: number }) {
  return <main>Trace {id}</main>;
}
