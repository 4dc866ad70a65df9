"""What a fitted forest tells, written once for both back ends."""
