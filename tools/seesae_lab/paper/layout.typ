// The look of paper.pdf and appendix.pdf. pdf.py wraps parts of the text in these functions.

#import "forest.typ": forest
#let data = json("data.json")
#let horizontalrule = line(length: 100%, stroke: 0.4pt)
#let parallel = math.class("normal", sym.bar.v.double)  // pandoc's word for \|, which Typst would space as a relation

// On a page of two columns, it floats across both.
#let across(where, body) = if data.columns == 1 { block(width: 100%, spacing: 1.2em, body) } else {
  place(where, float: true, scope: "parent", clearance: 14pt, block(width: 100%, align(left, body)))
}
#let head(body) = across(top, {
  set par(first-line-indent: 0pt, spacing: 0.8em)
  pad(x: if data.columns == 1 { 0mm } else { 9mm }, body)
})
#let wide(body) = across(top, block(breakable: false, {
  set text(size: 9pt)
  set par(first-line-indent: 0pt, leading: 0.5em, spacing: 0.7em)
  body
}))
#let claims(caption) = wide(forest(data.forest) + caption)
#let notice = block.with(
  width: 100%, inset: 7pt, spacing: 1em, fill: rgb("#fdf1dc"), stroke: 0.6pt + rgb("#E69F00"),
)
#let gap(body) = block(spacing: 0.9em, text(fill: luma(100), style: "italic", body))
#let reference(body) = {
  set text(size: 8.8pt)
  set par(first-line-indent: 0pt, hanging-indent: 1em, justify: false, leading: 0.5em)
  block(spacing: 0.7em, body + parbreak())
}

#let paper(body) = {
  set document(title: data.title, date: none, keywords: data.digest)
  set page(paper: "a4", margin: (x: 16mm, top: 18mm, bottom: 20mm), columns: data.columns, numbering: "1")
  set columns(gutter: 7mm)
  set text(font: "Libertinus Serif", size: 10.3pt, lang: "en", region: "gb")
  set par(justify: true, leading: 0.55em, spacing: 0.9em)
  set image(width: 100%)
  set table(inset: (x: 5pt, y: 2.8pt), stroke: (_, y) => if y == 0 { (top: 0.7pt) })
  show table: it => { set par(justify: false); set align(left); block(stroke: (bottom: 0.7pt), it) }
  show table.cell.where(y: 0): strong
  show figure: set block(breakable: true)
  show quote.where(block: true): it => block(
    inset: (left: 8pt, y: 2pt), stroke: (left: 1pt + luma(190)), text(size: 0.9em, it.body),
  )
  show link: it => underline(offset: 1.5pt, stroke: 0.4pt, text(fill: rgb("#005a8c"), it))
  show regex("(Figure|Table) \\d+|\\[[^\\]]{1,20}\\]|k-means"): box  // no line breaks inside
  show regex("\\w'"): it => it.text.replace("'", "’")
  show raw: set text(size: 0.95em)
  show heading: set block(above: 1.2em, below: 0.65em)
  show heading.where(level: 1): it => align(center, text(size: 17pt, it))
  show heading.where(level: 2): set text(size: 12pt)
  show heading.where(level: 3): set text(size: 10.6pt, style: "italic")
  body
}
