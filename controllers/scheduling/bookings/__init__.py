"""GpuReservations: which nodes each one holds. The core, which calls them bookings, decides who runs there."""
