"""SCALE-Sim's topology files as workloads. docs/scalesim.md describes them."""
