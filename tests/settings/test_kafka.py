import pytest

from fyke.settings.kafka import KafkaSettings

LOGIN = {"sasl_mechanism": "PLAIN", "sasl_username": "fyke", "sasl_password": "s3cret"}


def test_a_password_is_not_shown_and_turns_tls_on_unless_that_is_refused():
    settings = KafkaSettings(**LOGIN, tls_key_password="s3cret")
    assert "s3cret" not in f"{settings} {settings!r}"
    assert settings.uses_tls
    assert not KafkaSettings(**LOGIN, tls=False).uses_tls and not KafkaSettings().uses_tls


def test_addresses_as_people_write_them():
    settings = KafkaSettings(bootstrap=" one:1, two ,[::1]:3,")
    assert settings.addresses() == [("one", 1), ("two", 9092), ("::1", 3)]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"bootstrap": "kafka://fyke:s3cret@host:9092"}, "host:port"),
        ({"bootstrap": "host:70000"}, "host:port"),
        ({"group": "my group"}, "group 'my group'"),
        ({"sasl_username": "fyke", "sasl_password": "s3cret"}, "SASL needs"),
        (LOGIN | {"sasl_password_file": "file"}, "not both"),
        ({"tls_key": "key.pem"}, "needs tls_cert"),
        ({"tls": False, "tls_ca": "ca.pem"}, "tls = false"),
    ],
)
def test_settings_that_cannot_work_are_refused_with_the_cause(keys, words):
    with pytest.raises(ValueError, match=words) as refusal:
        KafkaSettings(**keys)
    assert "s3cret" not in str(refusal.value)
