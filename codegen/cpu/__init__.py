"""What only the CPU needs: schedules, parallel stages, the printing of kernel source, and the native driver."""
