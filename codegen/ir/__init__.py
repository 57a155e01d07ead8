"""The compiler's representations: index polynomials, the graph of terms, and loop nests."""
