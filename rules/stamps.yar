// For other YARA scanners. It cannot check a stamp's checksum, as `memaudit scan` does.

rule memaudit_stamp {
  meta:
    description = "The first six bytes of a plain stamp"
    reference = "docs/stamps.md"
  strings:
    $prefix = { 9A 9A 9A 9A 9A E1 }
  condition:
    $prefix
}
