"""The tables of the suite `sweep`, and the code that turns them into cases.

An operator or an argument's value is a `Row` in `tables/`, and an alias or a direct ATen call goes
in `tables/spellings.py`. A dtype, shape, kind of operand or neighbour goes in `axes.py`, and a pair
of values is a `Cross` in `crosses.py`.

On torch 2.15.0 no graph holds 11 of the core operators: five pads that torch decomposes into
indexing, two that only training uses, `resize_`, which export rewrites, and three that ask for
strides or offsets.
"""
