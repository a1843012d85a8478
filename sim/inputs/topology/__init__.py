"""SCALE-Sim's topology files as workloads. docs/reference/scalesim.md describes them."""
