"""The personal stage. It uses all of a client's data and costs no privacy, since nothing here feeds a release."""
