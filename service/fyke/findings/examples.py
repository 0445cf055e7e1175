"""Run the examples that rules carry."""

from collections.abc import Sequence

from fyke.findings.finder import Finder
from fyke.findings.rule import Examples, Rule


def check_examples(rules: Sequence[Rule], utf8: bool = True) -> list[str]:
    """Return a line for each example that its rule gets wrong. Each is a whole text."""
    tried = {index: rule for index, rule in enumerate(rules) if rule.examples}
    names = [str(index) if rule.id is None else rule.id for index, rule in tried.items()]
    if not tried:
        return []
    finder, failures = Finder(dict(enumerate(tried.values())), utf8), []
    for place, (name, rule) in enumerate(zip(names, tried.values(), strict=True)):
        examples = rule.examples if isinstance(rule.examples, Examples) else Examples(rule.examples)
        for texts, expected in ((examples.match, True), (examples.no_match, False)):
            for number, text in enumerate(texts, 1):
                found = finder.scan(text.encode(errors="surrogatepass"))
                if any(finding.rule == str(place) for finding in found) != expected:
                    shown = f"number {number}" if rule.secret else ascii(text)
                    wrong = "finds nothing in its example" if expected else "matches its no_match"
                    failures.append(f"rule {name} {wrong} {shown}")
    return failures
