import { BarController, BarElement, CategoryScale, Chart, Legend, LinearScale, Tooltip } from 'chart.js'
import { printable } from '../../budget/printable.ts'
import type { Overview } from '../overview.ts'
import { find } from './dom.ts'
import { dollars, total } from './format.ts'

Chart.register(BarController, BarElement, CategoryScale, LinearScale, Legend, Tooltip)
Chart.defaults.color = '#7d8896'
Chart.defaults.borderColor = '#7d889622'

/** Told apart with any kind of colour blindness. The last is for all the other models. */
const COLORS = ['#3b74d9', '#e69f00', '#009e73', '#cc79a7', '#56b4e9', '#d55e00', '#9aa3af']

let chart: Chart<'bar'> | undefined

export function drawSpend({ unit, starts, models }: Pick<Overview, 'unit' | 'starts' | 'models'>): void {
  const others = models.length > COLORS.length ? models.slice(COLORS.length - 1) : []
  const series = models
    .slice(0, models.length - others.length)
    .map(({ model, costs }) => ({ name: printable(model).slice(0, 60), costs }))
  if (others.length > 0)
    series.push({
      name: `${others.length} others`,
      costs: starts.map((_, bar) => total(others.map(({ costs }) => costs[bar] ?? 0))),
    })

  chart ??= new Chart(find<HTMLCanvasElement>('canvas'), {
    type: 'bar',
    data: { datasets: [] },
    options: {
      animation: false,
      maintainAspectRatio: false,
      interaction: { mode: 'index', intersect: false },
      scales: {
        x: { stacked: true, grid: { display: false }, ticks: { maxRotation: 0, maxTicksLimit: 12 } },
        y: {
          stacked: true,
          border: { display: false },
          ticks: { maxTicksLimit: 5, callback: value => dollars(Number(value)) },
        },
      },
      plugins: {
        legend: { position: 'bottom', labels: { boxWidth: 10, boxHeight: 10, padding: 16 } },
        tooltip: { callbacks: { label: ({ dataset, parsed }) => `${dataset.label}: ${dollars(parsed.y)}` } },
      },
    },
  })
  const label = new Intl.DateTimeFormat(
    undefined,
    unit === 'hour' ? { hour: 'numeric' } : { month: 'short', day: 'numeric' },
  )
  chart.data.labels = starts.map(start => label.format(start))
  chart.data.datasets = series.map(({ name, costs }, index) => ({
    label: name,
    data: costs,
    backgroundColor: COLORS[index],
    maxBarThickness: 64,
  }))
  chart.update()
}
