"""Adds configs/ and the stub of public names to the package. The metadata is in pyproject.toml."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["jaxrl*"]), "jaxrl.configs"],
    package_dir={"jaxrl.configs": "configs"},
    package_data={"jaxrl": ["__init__.pyi"]},  # `import jaxrl` reads it
)
