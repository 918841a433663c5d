"""Judge a pin bump: can it land, and if not, whose change is in the way?"""
