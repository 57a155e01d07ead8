"""How each loop nest runs on a CPU: vector lanes, register tiles, layouts and packed copies."""
