"""What only the CPU needs: schedules, parallel stages, the kernel printer, and the native driver."""
