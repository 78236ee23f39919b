"""What every flow needs: the fan-out, runners, turns, records and artifacts."""
