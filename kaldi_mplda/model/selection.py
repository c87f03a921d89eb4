from dataclasses import replace


def select(data, gate, gamma, given, recipe):
    return replace(recipe, shrink="none")
