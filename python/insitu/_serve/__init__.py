"""`insitu serve`: OpenAI's HTTP interface to one generator."""
