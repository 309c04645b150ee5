"""What every chapter needs: its parameters, its stored inputs, and a way to quote a number."""
