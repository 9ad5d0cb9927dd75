"""Calls a layer of the toy framework six times."""

import toy

layer = toy.Layer()
for batch in range(6):
    layer(batch)
