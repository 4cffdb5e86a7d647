rule shadow_entry {
  meta:
    description = "The password hash of an /etc/shadow line, and the date that follows it"
    reference = "shadow(5), crypt(5)"
  strings:
    $yescrypt = /:\$g?y\$[.\/A-Za-z0-9]{1,16}\$[.\/A-Za-z0-9]{1,86}\$[.\/A-Za-z0-9]{43}:[0-9]{0,6}:/
    $sha = /:\$[56]\$(rounds=[0-9]{4,9}\$)?[.\/A-Za-z0-9]{1,16}\$[.\/A-Za-z0-9]{43,86}:[0-9]{0,6}:/
    $bcrypt = /:\$2[aby]\$[0-9]{2}\$[.\/A-Za-z0-9]{53}:[0-9]{0,6}:/
    $md5 = /:\$1\$[.\/A-Za-z0-9]{1,8}\$[.\/A-Za-z0-9]{22}:[0-9]{0,6}:/
  condition:
    any of them
}
