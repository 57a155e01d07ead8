"""From terms to loop nests, and the passes on loop nests that all back ends share."""
