"""Stage 4: DataFrames, tables, figures, exports and the report."""
