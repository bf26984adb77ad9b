"""Decoders for the parts that are not bitcode, and the table that picks one.

A decoder puts every value that it reads into an entry, unless the value is only an offset, a size
or a count. So two parts with equal entries and equal unread bytes differ in layout alone.
"""
