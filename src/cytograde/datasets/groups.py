"""Groups for data sets whose consecutive images often come from one slide."""


def format_run_of_numbers(number: int, run_length: int) -> str:
    """Return the range that holds `number`, such as "011-020". The first range starts at 1."""
    first = (number - 1) // run_length * run_length + 1
    return f"{first:03}-{first + run_length - 1:03}"
