import shop


def test_total():
    """A victim: it fails once test_set_currency has run."""
    assert shop.price_tag(1250) == "12.50 USD"


def test_rounding():
    assert shop.price_tag(5).startswith("0.05")


def test_voucher_has_three_digits():
    """NOD: it fails 28% of the time, whatever the order."""
    assert len(shop.voucher_code()) == 3
