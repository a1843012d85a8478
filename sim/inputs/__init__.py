"""From what a user gives (a scenario, an ONNX model, a topology) to a workload."""
