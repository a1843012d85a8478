"""`schedule.plan = "graph"`: one schedule for all ops, with homes on chip and overlap."""
