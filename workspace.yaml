load_from:
  - python_module:
      module_name: mdh_assets.examples.definitions
      location_name: mdh_assets
