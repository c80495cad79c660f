//! Keeping the Keychain's copy of the vault's key in step with the `touch_id` setting.

use postern_audit::Method;
use postern_gate::CommandError;
use postern_gate::config::ConfigFiles;
use postern_os::keychain::Key;
use postern_types::random;
use postern_vault::Vault;

use super::VaultService;

impl VaultService {
    /// Brings the Keychain into line with the setting. Only a typed passphrase puts a key there, and it
    /// makes a new one each time, which also replaces one that was lost.
    pub(super) fn sync_keychain(&self, vault: &mut Vault, method: Method) {
        let is_enabled = ConfigFiles(vault.contents().files.clone())
            .settings()
            .is_ok_and(|settings| settings.presence.touch_id);
        let name = vault.public().log.log_id.to_string();
        let synced = if !is_enabled && vault.has_keychain() {
            let unwrapped = vault.set_keychain(None).map_err(CommandError::from);
            self.biometrics.store(&name, None).map_err(CommandError::failed).and(unwrapped)
        } else if is_enabled && method == Method::Passphrase && self.biometrics.is_available() {
            let key = Key::new(random());
            self.biometrics
                .store(&name, Some(&key))
                .map_err(CommandError::failed)
                .and_then(|()| Ok(vault.set_keychain(Some(&key))?))
        } else {
            Ok(())
        };
        if let Err(error) = synced {
            tracing::warn!("cannot set Touch ID up for unlocking, or take it away: {error}");
        }
    }
}
