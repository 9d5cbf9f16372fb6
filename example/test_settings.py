import shop


def test_set_currency():
    """A polluter: it never puts the currency back."""
    shop.settings["currency"] = "EUR"
    assert shop.price_tag(100) == "1.00 EUR"


def test_has_a_currency():
    assert "currency" in shop.settings
