// Each pattern needs some of the key itself, so a library that only knows the header is no match.

rule pem_private_key {
  meta:
    description = "An unencrypted PEM private key: PKCS #1, PKCS #8, SEC 1 or OpenSSH"
    reference = "RFC 7468"
  strings:
    $key = /-----BEGIN (RSA |DSA |EC |OPENSSH )?PRIVATE KEY-----(\r?\n|\\n)[A-Za-z0-9+\/]{60}/
  condition:
    $key
}

rule openssh_private_key {
  meta:
    description = "An unencrypted OpenSSH private key, decoded from its base64"
    reference = "OpenSSH PROTOCOL.key"
  strings:
    $key = /openssh-key-v1\x00{4}\x04none\x00{3}\x04none\x00{7}\x01/
  condition:
    $key
}

rule pgp_private_key {
  meta:
    description = "An armoured OpenPGP secret key"
    reference = "RFC 9580, section 6.2"
  strings:
    $key = /-----BEGIN PGP PRIVATE KEY BLOCK-----\r?\n([A-Za-z]{1,16}: [ -~]{1,100}\r?\n){0,4}\r?\n[A-Za-z0-9+\/]{60}/
  condition:
    $key
}

rule age_secret_key {
  meta:
    description = "An age X25519 identity"
    reference = "C2SP age specification"
  strings:
    $key = /AGE-SECRET-KEY-1[02-9AC-HJ-NP-Z]{58}/
  condition:
    $key
}
