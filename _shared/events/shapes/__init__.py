"""A module for each provider's or framework's way of writing a message. The smaller ones share `others`.

`PARTS` reads an item of a message's content by its type, and `KEYED_PARTS` one that has no type by its key.
`envelope` reads the message around the content, and gives None for what is not in that shape.
"""
