"""The launcher behind `jaxrl train` and `jaxrl study`: it checks, plans, starts and watches."""
