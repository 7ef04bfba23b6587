// The forest plot. forest.py has placed each mark between -1 and 1.

#let grey = rgb("#7a7a7a")
#let shade = rgb("#e1edf5")
#let half = 12mm  // of a row's axis
#let tallest = 234mm  // rows close up, so that the plot and its caption fit on a page

// Each verdict has a colour of Okabe and Ito's, and a shape.
#let diamond(fill) = rotate(45deg, square(size: 3.7pt, fill: fill))
#let disc(fill) = circle(radius: 2.1pt, fill: fill)
#let box-mark(fill) = square(size: 3.7pt, fill: fill)
#let looks = (
  "reproduced": (rgb("#0072B2"), disc),
  "not reproduced": (rgb("#D55E00"), diamond),
  "inconclusive": (rgb("#E69F00"), box-mark),
  "measured": (rgb("#222222"), disc),
  "too few seeds": (grey, box-mark),
)
#let mark(verdict) = { let (colour, shape) = looks.at(verdict); shape(colour) }
#let control = circle(radius: 2.7pt, stroke: 0.6pt + grey)
#let beyond(side) = polygon(stroke: 0.6pt + grey, (0pt, 0pt), (0pt, 4pt), (side * 3pt, 2pt))

#let axis(row, height) = box(width: 2 * half, height: height, {
  let from(x, body) = place(left + horizon, dx: (1 + x) * half, body)
  let on(x, body) = place(center + horizon, dx: x * half, body)
  if row.passes_from != none {
    from(row.passes_from, rect(width: (row.passes_to - row.passes_from) * half, height: height, fill: shade))
  }
  from(-1, line(length: 2 * half, stroke: 0.25pt + luma(215)))
  let edges = if row.passes_from == none { (0,) } else { (row.passes_from, row.passes_to) }
  for x in edges.filter(x => x < 1) { on(x, rect(width: 0.4pt, height: height, fill: luma(90))) }
  for x in row.controls {
    if calc.abs(x) < 1 { on(x, control) } else { from(x * 0.93, beyond(x)) }
  }
  if row.low != none {
    from(row.low, line(length: (row.high - row.low) * half, stroke: 1.1pt + looks.at(row.verdict).first()))
  }
  if row.at != none { on(row.at, mark(row.verdict)) }
})

// A label that is too long for its column shrinks, and so never runs into the next row.
#let fitted(label) = layout(room => {
  text(size: calc.min(1, (room.width - 2pt) / measure(label).width) * 1em, label)
})

#let column(groups, height) = grid(
  columns: (1fr, 2 * half, 9mm, 10mm, 6mm),
  rows: height,
  align: (left + horizon, center + horizon, right + horizon, right + horizon, right + horizon),
  ..groups.map(group => (
    grid.cell(colspan: 2, strong(group.title)),
    emph[value],
    if group.rows.any(row => row.rule != "") { emph[rule] },
    emph[n],
    grid.hline(stroke: 0.4pt),
    ..group.rows.map(row => (
      text(
        fill: if row.verdict == "not reproduced" { rgb("#A84A00") } else { black },
        fitted(row.label.replace("'", "’")),
      ),
      axis(row, height),
      row.value,
      row.rule,
      str(row.n_seeds),
    )),
  )).intersperse(grid.cell(colspan: 5, none)).flatten(),
)

#let forest(columns) = {
  set text(font: "Libertinus Serif", size: 7.8pt, hyphenate: false)
  set par(justify: false, leading: 0.2em, first-line-indent: 0pt)
  let lines = calc.max(..columns.map(groups => groups.map(group => group.rows.len() + 2).sum(default: 1)))
  let height = calc.min(4.6mm, tallest / lines)
  let verdicts = columns.flatten().map(group => group.rows).flatten().map(row => row.verdict)
  let key(body, name) = box(grid(columns: 2, column-gutter: 4pt, align: horizon, body, name))
  let keys = (
    ..looks.keys().filter(name => name in verdicts).map(name => key(mark(name), name)),
    key(control, "control"),
    key(beyond(1), "control, off the scale"),
    key(rect(width: 10pt, height: 6pt, fill: shade), "passes the rule"),
  )
  grid(columns: (1fr, 1fr), column-gutter: 5mm, ..columns.map(groups => column(groups, height)))
  align(center, block(above: 8pt, below: 10pt, keys.join(h(12pt))))
}
