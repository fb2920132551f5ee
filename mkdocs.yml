# `make docs` has Zensical build the manual into site/. It loads nothing from elsewhere.
site_name: tf2rl_offpolicy
site_description: Off-policy reinforcement learning for TensorFlow 2, Keras 3 and Gymnasium
use_directory_urls: false
exclude_docs: "*.py"
extra_css: [style.css]

theme:
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            separate_signature: true
            merge_init_into_class: true
            members_order: source
            docstring_section_style: list
            # Besides private members, these are left out: other parts of the package call them, and users do not.
            filters:
              - "!^_(?!_call__)"
              - >-
                !(?x)^(
                call_count|call_one|describe_envs|frame_stacking|give_wrapper_statistics|is_monitor|only_reset|
                records_episodes|restore_envs|snapshot_envs|start_recording|state_names|take_settings|text_keys|
                took_step_back|truncate_next|wrapper_statistics|reset_some|allow_next_reset|leave_file|log_episode|
                describe|from_description|is_fresh|keep_raw|normalize_leaves|pooled_leaves|raw_observations|scales|
                start_observations|start_returns|take_statistics|around|learn_from|raw_finals|take_step|
                connect|cut_episodes|draw_rows|ends_with_log|lanes|rebuild_indices|rebuilding_on_interrupt|release|
                require_room|set_priorities|store_row|take_spaces|training_batch|use_env|view_rows|has_own_get_samples|
                goal_rules|hindsight_settings|pursued|stored_goals|first_rows|row_batches|split_rows|
                trainer|child_callbacks|keeps_run_stopped|close_bar|plain_values|pixels|about|clear|has_lost_row|
                write_values|append|acting|origin|graph_inputs|greedy_outputs|has_wrapper_statistics|takes_raw_observations|
                choose_goal|current_alpha|gauges|join|joined_scene|overshoot|remember|standardise|
                add_to_blueprint|after_step|assembly|attach_to|before_step|core_logger|default_settings|follow_mode|
                join_state|network_names|on_placeholders|put_unchecked|recorded_arguments|return_range|
                send_changes_to|split_state|start_in_agent
                )$

nav:
  - index.md
  - install.md
  - Train:
      - untuned.md
      - tutorial.md
      - algorithms.md
      - actions-and-history.md
      - training.md
      - pixels.md
      - goals.md
      - resume.md
      - cli.md
      - distributed.md
      - modular.md
  - Learn from logs:
      - offline-tutorial.md
      - offline.md
      - estimates.md
      - logged-data.md
  - Ship:
      - serving.md
      - deployment.md
  - Come from elsewhere:
      - migration.md
      - other-libraries.md
  - Reference:
      - reference/models.md
      - reference/learners.md
      - settings.md
      - commands.md
      - reference/callbacks.md
      - reference/envs.md
      - reference/replay.md
      - reference/logging.md
      - reference/offline.md
      - reference/serving.md
      - reference/goals.md
      - reference/modular.md
      - reference/sb3.md
      - reference/errors.md
      - formats.md
  - Background:
      - benchmarks.md
      - architecture.md
