"""One broker with ACLs on, and a listener for each way to connect."""

import time
from types import SimpleNamespace

import pytest
import trustme
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
)
from cryptography.hazmat.primitives import serialization

PASSWORD = "c0rrect-h0rse"
USERS = ("admin", "limited")
LISTENERS = {"TLS": "SSL", "MUTUAL": "SSL", "SASL": "SASL_SSL"}
_LOGIN = "org.apache.kafka.common.security.{} required {};"


def _pkcs8(certificate, password=None):
    key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    lock = (
        serialization.BestAvailableEncryption(password)
        if password
        else serialization.NoEncryption()
    )
    return key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, lock)


def _write_credentials(folder):
    authority = trustme.CA()
    server = authority.issue_cert("127.0.0.1")
    client = authority.issue_cert("client.example", common_name="admin")
    files = {
        "ca.pem": authority.cert_pem.bytes(),
        "other-ca.pem": trustme.CA().cert_pem.bytes(),
        "server.pem": _pkcs8(server) + server.cert_chain_pems[0].bytes(),
        "client.pem": client.cert_chain_pems[0].bytes(),
        "client.key": _pkcs8(client, PASSWORD.encode()),
        "password": f"{PASSWORD}\n".encode(),
    }
    for name, data in files.items():
        (folder / name).write_bytes(data)


def _properties(folder):
    scram = _LOGIN.format("scram.ScramLoginModule", "")
    return {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:admin",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "server.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": folder / "ca.pem",
        "ssl.principal.mapping.rules": "RULE:^.*CN=(\\\\w+).*$/$1/",
        "listener.name.mutual.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        "listener.name.sasl.plain.sasl.jaas.config": _LOGIN.format(
            "plain.PlainLoginModule", f'user_admin="{PASSWORD}"'
        ),
        "listener.name.sasl.scram-sha-256.sasl.jaas.config": scram,
        "listener.name.sasl.scram-sha-512.sasl.jaas.config": scram,
    }


@pytest.fixture(scope="session")
def secured(local_kafka, tmp_path_factory):
    folder = tmp_path_factory.mktemp("credentials")
    _write_credentials(folder)
    users = [
        f"--add-scram=SCRAM-SHA-{bits}=[name={user},password={PASSWORD}]"
        for bits in (256, 512)
        for user in USERS
    ]
    options = {"listeners": LISTENERS, "properties": _properties(folder), "format_options": users}
    with local_kafka(**options) as cluster:
        admin = AdminClient({"bootstrap.servers": cluster.bootstrap})

        def way_in(name, user="admin"):
            """Return the [kafka] keys for "TLS", "MUTUAL" or a SASL mechanism."""
            listener = name if name in LISTENERS else "SASL"
            keys = {"bootstrap": cluster.address(listener), "tls_ca": folder / "ca.pem"}
            if listener == "MUTUAL":
                keys |= {"tls_cert": folder / "client.pem", "tls_key": folder / "client.key"}
                keys["tls_key_password"] = PASSWORD
            if listener == "SASL":
                keys |= {"sasl_mechanism": name, "sasl_username": user}
                keys["sasl_password_file"] = folder / "password"
            return keys

        def allow(acls):
            """Give the user `limited` these (resource, name, pattern, operation), and no others."""
            who = ("User:limited", "*")
            anything = (ResourceType.ANY, None, ResourcePatternType.ANY, *who, AclOperation.ANY)
            everything = AclBindingFilter(*anything, AclPermissionType.ANY)
            admin.delete_acls([everything])[everything].result()
            bindings = {AclBinding(*acl[:3], *who, acl[3], AclPermissionType.ALLOW) for acl in acls}
            for reply in admin.create_acls(list(bindings)).values():
                reply.result()
            while set(admin.describe_acls(everything).result()) != bindings:
                time.sleep(0.05)

        yield SimpleNamespace(
            plain=cluster.bootstrap, folder=folder, password=PASSWORD, way_in=way_in, allow=allow
        )
