"""`schedule.plan = "ops"`: one op after another, with every tensor in the DRAM."""
