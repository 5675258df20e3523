"""Reads files of labels into tables of text. A new format is a function like `text.read_text`, listed in `readers`."""
