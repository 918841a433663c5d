"""Keep a program's file with all that it takes to judge it on another pin."""
