// The look of paper.pdf. pdf.py hands over the document as a tree, in the Markdown parser's terms.

#import "forest.typ": forest
#let data = json("data.json")
#let accent = rgb("#005a8c")

#let plain(node) = node.at("text", default: "") + node.children.map(plain).join()

// A float spans both columns.
#let wide(where, body) = place(where, float: true, scope: "parent", clearance: 16pt, block(width: 100%, {
  set align(left)
  set text(size: 8.8pt)
  set par(first-line-indent: 0pt, leading: 0.5em, spacing: 0.8em)
  body
}))

#let draw(node) = {
  let kind = node.type
  let parts = if kind == "table" { () } else { node.children.map(draw) }
  let body = parts.join()
  if kind == "text" { node.text.replace("'", "’") }
  else if kind == "softbreak" { " " }
  else if kind == "code_inline" { raw(node.text) }
  else if kind == "em" { emph(body) }
  else if kind == "strong" { strong(body) }
  else if kind == "link" and node.href.contains("://") { link(node.href, text(fill: accent, body)) }
  else if kind == "paragraph" { parbreak() + body + parbreak() }
  else if kind == "heading" and node.tag == "h1" { title(body) }
  else if kind == "heading" { heading(level: int(node.tag.last()) - 1, body) }
  else if kind == "bullet_list" { list(..parts) }
  else if kind == "ordered_list" { enum(..parts) }
  else if kind == "blockquote" { block(width: 100%, above: 0.9em, below: 0.9em, align(center, body)) }
  else if kind == "table" {
    let rows = node.children.map(section => section.children).flatten()
    let (head, ..rest) = rows.map(row => row.children.map(cell => [#draw(cell)]))
    set par(justify: false)
    table(
      columns: head.len(),
      column-gutter: 1fr,
      stroke: none,
      inset: (x: 5pt, y: 2.8pt),
      table.hline(stroke: 0.7pt),
      table.header(..head.map(strong)),
      table.hline(stroke: 0.4pt),
      ..rest.flatten(),
      table.hline(stroke: 0.7pt),
    )
  }
  else if kind == "Notice" {
    block(width: 100%, inset: 7pt, spacing: 1em, fill: rgb("#fdf1dc"), stroke: 0.6pt + rgb("#E69F00"), body)
  }
  else if kind == "Gap" { block(spacing: 0.9em, text(fill: luma(100), style: "italic", body)) }
  else if kind == "Reference" {
    set text(size: 8.8pt)
    set par(first-line-indent: 0pt, hanging-indent: 1em, justify: false, leading: 0.5em)
    block(spacing: 0.7em, body)
  }
  else if kind == "Figure" {
    wide(auto, grid(
      columns: (65%, 1fr),
      column-gutter: 5mm,
      align: horizon,
      image(node.file, width: 100%),
      { set par(justify: false); body },
    ))
  }
  else if kind == "Forest" {
    // If it would leave room for only a few lines of text, it takes the whole page.
    wide(top, layout(room => {
      let whole = forest(data.forest) + body
      let is-tall = measure(whole, width: room.width).height > 0.8 * room.height
      block(height: if is-tall { room.height } else { auto }, whole)
    }))
  }
  else if kind == "Table" { wide(auto, body) }
  else { body }
}

#let opening = data.head.find(node => node.type == "heading")
#set document(title: if opening != none { plain(opening) }, date: none, keywords: data.digest)
#set page(
  paper: "a4",
  margin: (x: 16mm, top: 18mm, bottom: 20mm),
  columns: if data.body == () { 1 } else { 2 },
  numbering: "1",
)
#set columns(gutter: 7mm)
#set text(font: "Libertinus Serif", size: 10.3pt, lang: "en", region: "gb")
#set par(justify: true, leading: 0.55em, spacing: 0.55em, first-line-indent: 1em)
#set list(spacing: 0.6em)
#show list: set block(spacing: 0.8em)
#show regex("(Figure|Table) \\d+|\\[[^\\]]{1,20}\\]|k-means"): box  // no line breaks inside
#show raw: set text(size: 0.95em)
#show title: set text(size: 19pt)
#show title: set align(center)
#show heading.where(level: 1): set text(size: 12pt)
#show heading.where(level: 2): set text(size: 10.6pt, style: "italic")
#show heading: set block(above: 1.2em, below: 0.65em)

#let head = {
  set par(first-line-indent: 0pt, spacing: 0.8em)
  data.head.map(draw).join()
}
#if data.body == () { head } else {
  place(top, float: true, scope: "parent", clearance: 16pt, pad(x: 9mm, head))
  data.body.map(draw).join()
}
