//! A uDAPL provider.
