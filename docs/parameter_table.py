"""Prints the table in parameters.md from the declarations in `tallyboost.params`."""

from tallyboost.params import FIELDS, Params, allowed_values


def parameter_table():
    lines = ["| Name | Default | Range | Meaning |", "| --- | --- | --- | --- |"]
    for name, kind in FIELDS.items():
        meta, default = kind.__metadata__[-1], getattr(Params(), name)
        names = ", ".join(f"`{own}`" for own in (name, meta.extra["alias"]) if own)
        shown = "" if default in (None, (), "") else f"`{default}`"
        lines.append(f"| {names} | {shown} | {allowed_values(name)} | {meta.description} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(parameter_table())
