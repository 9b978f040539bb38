"""The report: one page with the tables, curves, videos and settings of a comparison."""
