export function ControlPage() {
  return <main>hiprofiler</main>;
}
