"""Off-policy algorithms whose actor maximises the values of two or more critics."""
