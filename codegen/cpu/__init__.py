"""What only the CPU needs: schedules, Numba text, vector maths, machine code and the native driver."""
