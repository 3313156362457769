"""Where a search begins.

`initial` reads what the user gave. For the rest, `reading` finds the `roles` of the parameters, by `forms`, `curves`
and `sizes`. `guesses` sets them at the data's `landmarks`, and `exploration` searches from the best. `proposals` serves
a rescue, and needs no roles.
"""
