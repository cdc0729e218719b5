"""Turns a view's Spark SQL into DuckDB's, with Spark's values, types and column names.

Spark means 4.1, in ANSI mode and in UTC. sqlglot only parses. Each construct is translated from a
list of those that are known to agree, and all else is refused at its place. Where Spark's result
would depend on the order of rows, both engines get SQL that settles on one of the valid results.
Start at `translation.translate`.
"""
