"""The steps from the notebooks' folders and `paper/paper.md` to the paper. See docs/paper.md.

`results` reads the folders. `source` fills the prose in from them, with the words of `vocabulary`,
and gives the records of `document`. `page` and `pdf` write those, and `appendix` lists the rest.
"""
