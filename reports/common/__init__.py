"""What every report shares: wording, tables, the terminal and figure style."""
